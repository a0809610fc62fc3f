"""Questions about the text of a compiled program."""

import re


def collectives(compiled):
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    return set(re.findall(rf" ({kinds})(?:-start)?\(", compiled.as_text()))


def kernel_calls(compiled):
    """The name of the handler of each jax-tiles custom call."""
    return re.findall(r'custom_call_target="jax_tiles_(\w+)"', compiled.as_text())


def work(compiled):
    """The opcodes of the entry computation that launch something."""
    entry = compiled.as_text().split("\nENTRY ")[1].split("\n}")[0]
    opcodes = re.findall(r"^ .* = .*? ([a-z-]+)\(", entry, re.MULTILINE)
    free = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}
    return [opcode for opcode in opcodes if opcode not in free]


def scratch_bytes(compiled):
    return compiled.memory_analysis().temp_size_in_bytes
