"""The one tokenizer, vocabulary learning and word vectors."""
