"""Passes over the operator graph."""

from neuro.conversion.graph import Node, reads_first_only


def live_nodes(output: Node) -> tuple[Node, ...]:
    """The nodes that the output depends on, each after its inputs."""
    ordered: dict[Node, None] = {}
    pending = [output]
    while pending:
        missing = [source for source in pending[-1].inputs if source not in ordered]
        if missing:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return tuple(ordered)


def first_token_only(nodes: tuple[Node, ...], output_once: bool) -> frozenset[Node]:
    """The nodes whose other tokens are dead work, as after a classifier's last keys and values."""
    whole = set() if output_once else {nodes[-1]}
    for node in reversed(nodes):
        whole.update(source for source, narrow in reads_first_only(node, node not in whole) if not narrow)
    return frozenset(nodes) - whole
