package tokenizer_test

import (
	"fmt"
	"log"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

func Example() {
	gpt2 := tokenizer.GPT2()
	ids := gpt2.Encode("Corals aren't plants.<|endoftext|>")
	fmt.Println(ids)
	fmt.Println(gpt2.Decode(ids[:4]))
	// Output:
	// [10606 874 3588 470 6134 13 50256]
	// Corals aren't
}

func ExampleTokenizer_EncodeChat() {
	t, err := tokenizer.Load("testdata/small")
	if err != nil {
		log.Fatal(err)
	}
	ids, reply, err := t.EncodeChat([]tokenizer.Message{
		{Role: "user", Content: "Is coral a plant?"},
		{Role: "assistant", Content: "No."},
	})
	if err != nil {
		log.Fatal(err)
	}
	var trained []int32
	for i, id := range ids {
		if reply[i] {
			trained = append(trained, id)
		}
	}
	fmt.Printf("%q\n%q\n", t.Decode(ids), t.Decode(trained))
	// Output:
	// "<|im_start|>user\nIs coral a plant?<|im_end|>\n<|im_start|>assistant\nNo.<|im_end|>\n"
	// "No.<|im_end|>"
}
