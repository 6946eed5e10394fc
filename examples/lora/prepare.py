"""Downloads the base model and tokenizes conversations.json. Usage: prepare.py FOLDER"""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # With the model.safetensors that the training writes, these make a model for transformers.
    for name in SETTINGS:
        shutil.copyfile(hf_hub_download(MODEL, name), folder / name)
    shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), folder / "base.safetensors")

    tokenizer = AutoTokenizer.from_pretrained(folder)
    lines = []
    for question, answer in json.loads(Path(__file__).with_name("conversations.json").read_text()):
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(text)
        numbers = [len(prompt), *prompt, *tokenizer.encode(answer), tokenizer.eos_token_id]
        lines.append(" ".join(map(str, numbers)) + "\n")
    (folder / "tokens.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
