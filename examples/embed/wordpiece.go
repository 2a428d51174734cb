package main

import (
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

const (
	maxTokens     = 256 // the model's own limit for a sentence
	maxWordLength = 100
)

// vocabulary numbers the word pieces of an uncased BERT. A piece that continues a word starts with ##.
type vocabulary map[string]int64

func parseVocabulary(text string) (vocabulary, error) {
	v := vocabulary{}
	for id, line := range strings.Split(text, "\n") {
		v[strings.TrimSuffix(line, "\r")] = int64(id)
	}
	for _, special := range []string{"[CLS]", "[SEP]", "[UNK]"} {
		if _, ok := v[special]; !ok {
			return nil, fmt.Errorf("no line holds %s, so this is not a BERT vocabulary", special)
		}
	}
	return v, nil
}

func (v vocabulary) tokenize(sentence string) []int64 {
	ids := []int64{v["[CLS]"]}
	for _, word := range splitWords(sentence) {
		ids = append(ids, v.pieces([]rune(word))...)
	}
	return append(ids[:min(len(ids), maxTokens-1)], v["[SEP]"])
}

// splitWords lowers the case, drops accents, and makes each punctuation mark and Han character a word.
func splitWords(sentence string) []string {
	var spaced strings.Builder
	for _, r := range norm.NFD.String(strings.ToLower(sentence)) {
		switch {
		case unicode.In(r, unicode.Mn, unicode.C) && !unicode.IsSpace(r):
		case unicode.In(r, unicode.P, unicode.Han) || r < 128 && unicode.IsSymbol(r):
			spaced.WriteString(" " + string(r) + " ")
		default:
			spaced.WriteRune(r)
		}
	}
	return strings.Fields(spaced.String())
}

// pieces takes the longest known piece off the front of a word, again and again.
func (v vocabulary) pieces(word []rune) (ids []int64) {
	for prefix, end := "", len(word); len(word) > 0; {
		if end == 0 || len(word) > maxWordLength {
			return []int64{v["[UNK]"]}
		}
		if id, ok := v[prefix+string(word[:end])]; ok {
			ids, word = append(ids, id), word[end:]
			prefix, end = "##", len(word)
		} else {
			end--
		}
	}
	return ids
}
