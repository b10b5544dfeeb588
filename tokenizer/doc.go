// Package tokenizer turns text into a model's tokens and back, and writes conversations
// with the model's chat template.
//
// [Load] reads the files of a Hugging Face model's folder, and gives the ids that Python's
// tokenizers package gives. [GPT2] and [Bytes] need no files. Every tokenizer here is
// byte-level BPE, which encodes a text in five stages:
//
//  1. Added tokens, such as <|im_end|>, are taken out whole.
//  2. The rest is normalized to NFC, if the tokenizer asks for that.
//  3. Pre-tokenizers cut it into words, mostly by a regular expression.
//  4. A word starts as a token for each byte. The adjacent pair that is first in the list
//     of merges becomes one token, until no pair is in the list.
//  5. The post-processor may put tokens, such as a BOS, around the result.
//
// Other kinds, such as SentencePiece and WordPiece, are refused by name.
package tokenizer
