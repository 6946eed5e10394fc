"""Runs the exported model in transformers, beside the program's logits. Usage: compare.py FOLDER"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    prompt, *tokens = map(int, (folder / "tokens.txt").read_text().splitlines()[0].split())
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        theirs = model(torch.tensor([tokens[:-1]])).logits.flatten()
    ours = torch.frombuffer(bytearray((folder / "logits.bin").read_bytes()), dtype=torch.float32)
    print(f"largest difference of the logits: {(ours - theirs).abs().max():.2g}")
    answer = model.generate(torch.tensor([tokens[:prompt]]), max_new_tokens=12)[0, prompt:]
    print("answer:", AutoTokenizer.from_pretrained(folder).decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
