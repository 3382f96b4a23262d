"""Writes a toy tokenizer and corpus where torchtitan's debug model looks for them."""

import json
import random
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

words = [f"w{index}" for index in range(100)]
vocabulary = {word: index for index, word in enumerate(["<s>", "</s>", "<unk>", *words])}
assets, corpus = Path("tests/assets/tokenizer"), Path("tests/assets/c4_test")
for folder in (assets, corpus):
    folder.mkdir(parents=True, exist_ok=True)

tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer.add_special_tokens(["<s>", "</s>"])
tokenizer.save(str(assets / "tokenizer.json"))
(assets / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')

choose = random.Random(0).choices
rows = (json.dumps({"text": " ".join(choose(words, k=20))}) for _ in range(200))
(corpus / "data.json").write_text("\n".join(rows))
