// Driver runs a tokenizer for scripts/check-tokenizers.py.
//
//	driver gpt2|bytes|FOLDER < request.json > answer.json
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/octocoral-ml/octocoral/tokenizer"
)

type request struct {
	Texts  []string
	Decode [][]int32
	Chats  [][]tokenizer.Message
	Save   string // a folder
}

type answer struct {
	IDs     [][]int32
	Seconds float64 // to encode the texts on all cores, from cold caches
	Decoded []string
	Chats   []chat
}

type chat struct {
	Text, Prompt, Error string
	IDs                 []int32
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: driver gpt2|bytes|FOLDER < request.json")
	}
	var in request
	check(json.NewDecoder(os.Stdin).Decode(&in))
	t := open(os.Args[1])
	out := answer{IDs: make([][]int32, len(in.Texts))}
	start := time.Now()
	var next atomic.Int64
	var group sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() {
			for i := int(next.Add(1) - 1); i < len(in.Texts); i = int(next.Add(1) - 1) {
				out.IDs[i] = t.Encode(in.Texts[i])
			}
		})
	}
	group.Wait()
	out.Seconds = time.Since(start).Seconds()
	for _, ids := range in.Decode {
		out.Decoded = append(out.Decoded, t.Decode(ids))
	}
	for _, messages := range in.Chats {
		out.Chats = append(out.Chats, render(t, messages))
	}
	if in.Save != "" {
		check(t.Save(in.Save))
	}
	check(json.NewEncoder(os.Stdout).Encode(out))
}

func open(name string) *tokenizer.Tokenizer {
	switch name {
	case "gpt2":
		return tokenizer.GPT2()
	case "bytes":
		return tokenizer.Bytes()
	}
	t, err := tokenizer.Load(name)
	check(err)
	return t
}

func render(t *tokenizer.Tokenizer, messages []tokenizer.Message) (c chat) {
	var err error
	if c.Text, err = t.Render(messages, tokenizer.RenderOptions{}); err == nil {
		c.Prompt, err = t.Render(messages, tokenizer.RenderOptions{GenerationPrompt: true})
	}
	if err == nil {
		c.IDs, _, err = t.EncodeChat(messages)
	}
	if err != nil {
		c.Error = err.Error()
	}
	return c
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
