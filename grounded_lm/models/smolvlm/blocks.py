"""Who attends to whom, in a prompt, a grid or a prefix tree.

The decoder keeps its N tokens in one flat list, without padding. Only attention needs them side by
side, so it gathers them into G blocks of Q queries, each with the S keys that those may see.
Keys are numbered through one table: the prompts', then each row's text so far, then the N tokens'.
"""

from typing import NamedTuple

import tensorflow as tf

from grounded_lm.layers.tree import Tree
from grounded_lm.models.contract import Steps

# The queries of a block share one copy of their prompt's keys, but also meet each other's.
TREE_BLOCK = 32
GRID_BLOCK = 8


class Blocks(NamedTuple):
    queries: tf.Tensor  # [G, Q] tokens.
    keys: tf.Tensor  # [G, S] entries of the table.
    visible: tf.Tensor  # [G, Q, S]
    slots: tf.Tensor  # [N] where each token is among the G * Q queries.


class Past(NamedTuple):
    """What has been read already."""

    prompt_keys: tf.Tensor  # [C, P] entries of the table.
    prompt_real: tf.Tensor  # [C, P]
    prompts_size: tf.Tensor  # [] the entries of all prompts.
    text_length: tf.Tensor  # [] the tokens that each row has read since.


def needs_fixed_shapes(given: tf.Tensor) -> bool:
    """A graph whose inputs have fixed shapes is meant for XLA, where none may depend on data."""
    return not tf.executing_eagerly() and given.shape.is_fully_defined()


def for_prompts(tokens: tf.Tensor, real: tf.Tensor, slots: tf.Tensor) -> Blocks:
    """A block for each prompt, given its tokens [C, P] and which of them are real."""
    place = tf.range(tf.shape(tokens)[1])
    visible = (place[None, :] <= place[:, None]) & real[:, None, :]
    return Blocks(tokens, tokens, visible, slots)


def for_grid(steps: Steps, clip: tf.Tensor, past: Past) -> Blocks:
    """Puts a few rows of one clip in each block. `clip` [B] is that of each row."""
    num_rows, num_steps, length = tf.size(clip), steps.num_steps, past.text_length
    if needs_fixed_shapes(clip):
        size, row_slots, rows = 1, tf.range(num_rows), tf.range(num_rows)[:, None]
    else:
        places = _sum_of_elders(tf.ones_like(clip), clip)
        size = tf.maximum(tf.minimum(GRID_BLOCK // num_steps, tf.reduce_max(places) + 1), 1)
        row_slots, rows = _pack(clip, places, tf.shape(past.prompt_keys)[0], size)
        rows %= num_rows
    num_blocks = tf.shape(rows)[0]

    queries = rows[..., None] + num_rows * tf.range(num_steps)  # [G, size, T]
    earlier_keys = rows[..., None] * length + tf.range(length)
    keys = tf.concat([earlier_keys, num_rows * length + queries], axis=2)

    # A query sees its own row up to itself. Every block has the same pattern.
    query, key = tf.range(size * num_steps)[:, None], tf.range(size * (length + num_steps))
    same_row = tf.equal(query // num_steps, key // (length + num_steps))
    visible = same_row & (key % (length + num_steps) <= length + query % num_steps)

    own = Blocks(
        queries=tf.reshape(queries, [num_blocks, size * num_steps]),
        keys=tf.reshape(keys, [num_blocks, tf.size(key)]),
        visible=tf.tile(visible[None], [num_blocks, 1, 1]),
        slots=tf.gather(row_slots, steps.rows()) * num_steps + steps.depth,
    )
    return _after_prompt(past, tf.gather(clip, rows[:, 0]), own)


def for_tree(steps: Steps, tree: Tree, past: Past) -> Blocks:
    """Cuts each clip's tree, in depth-first order, into blocks.

    In that order, an ancestor of any node of a block is in the block or is an ancestor of its first
    node. So a block needs few keys, and the work grows in proportion to the number of nodes.
    """
    num_nodes, num_clips = tf.size(tree.parents), tf.shape(past.prompt_keys)[0]
    depth, clip = steps.depth[:num_nodes], steps.clip[:num_nodes]
    # From here on, the number `num_nodes` stands for no node.
    is_above = tf.range(steps.num_steps) < depth[:, None]
    ancestors = tf.where(is_above, tree.paths[:num_nodes], num_nodes)
    subtree_sizes = 1 + _count(ancestors, num_nodes + 1)[:-1]

    # In depth-first order, a node follows its parent and the subtrees of its elder siblings.
    parents = tf.gather(ancestors, tf.maximum(depth - 1, 0), batch_dims=1)
    families = tf.where(depth > 0, num_clips + parents, clip)
    after_parent = 1 + _sum_of_elders(subtree_sizes, families)
    places = after_parent + tf.reduce_sum(_of_nodes(after_parent, ancestors), axis=1) - 1
    slots, nodes = _pack(clip, places, num_clips, TREE_BLOCK)
    keys = tf.concat([tf.gather(ancestors, nodes[:, 0]), nodes], axis=1)

    # A node's descendants fill the slots that follow its own.
    begin = _of_nodes(slots, keys)[:, None, :]
    end = begin + _of_nodes(subtree_sizes, keys)[:, None, :]
    query_slots = tf.reshape(tf.range(tf.size(nodes)), [-1, TREE_BLOCK, 1])
    visible = (begin <= query_slots) & (query_slots < end)

    spare_nodes = tf.size(steps.tokens) - num_nodes
    own = Blocks(nodes % num_nodes, keys % num_nodes, visible, tf.pad(slots, [[0, spare_nodes]]))
    return _after_prompt(past, tf.gather(clip, nodes[:, 0]), own)


def _after_prompt(past: Past, clip: tf.Tensor, own: Blocks) -> Blocks:
    """Lets each block also see the prompt of its clip [G]."""
    sees_prompt = tf.gather(past.prompt_real, clip)[:, None, :]
    sees_prompt = tf.tile(sees_prompt, [1, tf.shape(own.queries)[1], 1])
    return own._replace(
        keys=tf.concat([tf.gather(past.prompt_keys, clip), past.prompts_size + own.keys], axis=1),
        visible=tf.concat([sees_prompt, own.visible], axis=2),
    )


def _pack(
    clip: tf.Tensor, places: tf.Tensor, num_clips: tf.Tensor, size: tf.Tensor | int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Fills blocks with N items, given each one's clip and its place among that clip's items.

    Returns each item's slot [N], and the items [G, size]. An empty slot holds the number N.
    """
    blocks_of_clip = (_count(clip, num_clips) + size - 1) // size
    slots = size * tf.gather(tf.cumsum(blocks_of_clip, exclusive=True), clip) + places
    empty = tf.fill([size * tf.reduce_sum(blocks_of_clip)], tf.size(clip))
    items = tf.tensor_scatter_nd_update(empty, slots[:, None], tf.range(tf.size(clip)))
    return slots, tf.reshape(items, [-1, size])


def _of_nodes(values: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
    """Gathers from values [N], and gives 0 for no node."""
    return tf.gather(tf.pad(values, [[0, 1]]), nodes)


def _count(values: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """How often each number below `limit` occurs."""
    return tf.math.unsorted_segment_sum(tf.ones_like(values), values, limit)


def _sum_of_elders(values: tf.Tensor, families: tf.Tensor) -> tf.Tensor:
    """For each of values [N], the sum of those before it in its family."""
    order = tf.argsort(families, stable=True)
    families = tf.gather(families, order)
    running = tf.cumsum(tf.gather(values, order), exclusive=True)
    at_eldest = tf.gather(running, tf.searchsorted(families, families))
    return tf.gather(running - at_eldest, tf.math.invert_permutation(order))
