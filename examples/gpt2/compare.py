"""Checks that the example's greedy text is that of `transformers`.

Needs `torch` and `transformers`:

    cargo build --release -p gpt2 --features cli
    python examples/gpt2/compare.py target/release/gpt2
"""

import argparse
import subprocess
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

NEW_TOKENS = 32
PROMPTS = [
    "The meaning of life is",
    "def fibonacci(n):\n    if n < 2:",
    "In 1889, a café near the Eiffel Tower served crème brûlée to visitors, who said",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", help="the built example")
    parser.add_argument("--model", default="openai-community/gpt2")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)

    differences = 0
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        (tokens,) = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        expected = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        command = [args.program, f"--model={args.model}", f"--tokens={NEW_TOKENS}"]
        output = subprocess.check_output([*command, prompt], encoding="utf-8")
        found = output.removesuffix("\n")
        if found == expected:
            print(f"same: {found!r}")
        else:
            print(f"ours:   {found!r}\ntheirs: {expected!r}")
            differences += 1
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
