package chat_test

import (
	"fmt"
	"log"

	"lockstep/model/chat"
)

var exampleConversation = []chat.Message{
	{Role: "system", Content: "Be brief."},
	{Role: "user", Content: "What is 2 + 2?"},
	{Role: "assistant", Content: "4"},
}

func ExampleFormat_Encode() {
	format, err := chat.Load("testdata/chatml") // any model's folder
	if err != nil {
		log.Fatal(err)
	}
	prompt, err := format.Encode(exampleConversation[:2], chat.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(format.Tokenizer().Decode(prompt))
	// Output:
	// <|im_start|>system
	// Be brief.<|im_end|>
	// <|im_start|>user
	// What is 2 + 2?<|im_end|>
	// <|im_start|>assistant
}

// The mask marks what the assistant writes, with the token that ends its turn.
func ExampleFormat_Supervised() {
	format, err := chat.Load("testdata/chatml")
	if err != nil {
		log.Fatal(err)
	}
	sequences, err := format.Supervised(exampleConversation, chat.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for i, token := range sequences[0].Tokens {
		if sequences[0].Mask[i] {
			fmt.Print(format.Tokenizer().Bytes(token))
		}
	}
	// Output: 4<|im_end|>
}
