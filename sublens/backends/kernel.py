"""The CPU's kernels: float32 arithmetic on weights that stay in the 16 bits in which they were stored.

A reply is limited by how fast weights stream from memory, so widening them in registers halves its cost and changes no
value. torch has no such product. Numba compiles these loops by itself, with no C++ compiler. Every output is summed in
the same order however many rows there are, so a row's result does not depend on the rows beside it.
"""

import functools
import os
import sys
import threading
from contextlib import nullcontext
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# On macOS, Numba's OpenMP would be a second copy beside torch's, which can crash. Its own pool of threads is safe
# there, but takes one caller at a time.
if sys.platform == "darwin":
    os.environ.setdefault("NUMBA_THREADING_LAYER", "workqueue")
    numba.config.reload_config()
ONE_CALLER = threading.Lock() if sys.platform == "darwin" else nullcontext()

# NumPy has no bfloat16 and Numba no float16, so each travels as the bits of an integer type.
_CARRIER = {torch.bfloat16: torch.uint16, torch.float16: torch.int16, torch.float32: torch.float32}
STORED_DTYPES = tuple(_CARRIER)

# Floats in a vector register, and the weight rows of a tile. A tile's sums must all fit in the registers.
_LANES, _TILE_WEIGHTS = {"AVX512": (16, 4), "AVX2": (8, 2)}.get(torch.backends.cpu.get_cpu_capability(), (4, 4))
TILE_ROWS = 5
"""Inputs are multiplied this many at a time."""
_PANEL_WEIGHTS = 2**17  # So many weights stay in a core's cache while every input meets them.
_NEAR_INPUTS = 10_000  # So many floats fit in its nearest cache.
_AHEAD = 2**9  # How many weights ahead of itself a lone tile fetches.
_STRIP = _LANES * _TILE_WEIGHTS  # The columns of a tile of the transposed product.
_BAND = 32  # The weight rows that it sums before it writes.

# Sums may be reordered, to vectorise. Infinities and NaN keep their meaning.
_jit = functools.partial(numba.njit, nogil=True, cache=True, fastmath={"reassoc", "contract", "nsz"})


def product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns `inputs @ weight.float().T`, for float32 inputs [..., k] and a contiguous weight [n, k]."""
    out = torch.empty(*inputs.shape[:-1], len(weight))
    with ONE_CALLER:
        _product(_rows(inputs), _bits(weight), _rows(out))
    return out


def transposed_product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Returns `inputs @ weight.float()`, for float32 inputs [..., n] and a contiguous weight [n, k].

    That is the gradient of `product` with respect to its inputs.
    """
    out = torch.zeros(*inputs.shape[:-1], weight.shape[1])
    with ONE_CALLER:
        _transposed_product(_rows(inputs), _bits(weight), _rows(out), numba.get_num_threads())
    if ragged := weight.shape[1] % _STRIP:
        out[..., -ragged:] = inputs @ weight[:, -ragged:].float()
    return out


def paired_products(inputs: torch.Tensor, weight: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Returns the entries `[rows, ids]` of `product(inputs, weight)`, without computing the others."""
    out = torch.empty(len(ids))
    with ONE_CALLER:
        _paired_products(_rows(inputs), _bits(weight), rows.contiguous().numpy(), ids.contiguous().numpy(), out.numpy())
    return out


def count_at_least(values: torch.Tensor, bounds: torch.Tensor) -> torch.Tensor:
    """Counts, for values [..., n] and bounds [..., k], how many of a row's values reach each of its bounds."""
    if not values.is_cpu:
        return torch.stack([(values >= bound[..., None]).sum(dim=-1) for bound in bounds.unbind(dim=-1)], dim=-1)
    counts = torch.empty(bounds.shape, dtype=torch.long)
    with ONE_CALLER:
        _count_at_least(_rows(values), _rows(bounds), _rows(counts))
    return counts


def columns_equal(values: torch.Tensor, targets: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Lists where a row of values [rows, n] equals each of its targets [rows, k], given how often each does."""
    columns = torch.empty(int(counts.sum()), dtype=torch.long)
    with ONE_CALLER:
        _columns_equal(
            _rows(values), _rows(targets), _rows(counts.flatten().cumsum(0).view_as(counts)), columns.numpy()
        )
    return columns


def use_torch_thread_count() -> None:
    """Makes Numba use as many threads as torch does, for the calling thread. It would take every logical core."""
    count = torch.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # Numba, as it starts, overwrites the OpenMP setting that the two share.
        torch.set_num_threads(count)


def _rows(tensor: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy()).reshape(-1, tensor.shape[-1])


def _bits(weight: torch.Tensor) -> np.ndarray:
    return weight.view(_CARRIER[weight.dtype]).numpy()


@_jit(parallel=True)
def _product(x: Any, weight: Any, out: Any) -> None:
    """Takes the weights a panel at a time, and fetches the next panel from memory while every input meets this one.

    A tile's weight rows lie far apart, since one stream cannot fill the memory bus.
    """
    depth, passes = x.shape[1], (len(x) - 1) // TILE_ROWS + 1
    stride = (len(weight) - 1) // _TILE_WEIGHTS + 1
    # A few inputs all stay in the nearest cache, so a panel need be no more than a tile. Eights divide among threads.
    panels = stride if x.size <= _NEAR_INPUTS else min(8 * (weight.size // (8 * _PANEL_WEIGHTS) + 1), stride)
    for panel in numba.prange(panels):
        first, stop = stride * np.int64(panel) // panels, stride * (np.int64(panel) + 1) // panels
        for m in range(0, len(x), TILE_ROWS):
            left = len(x) - m
            ahead = _AHEAD if passes == 1 else (stop - first) * depth + m // TILE_ROWS * depth // passes
            for n in range(first, stop):
                if left == 1:
                    _tile(1, x, weight, out, m, n, stride, ahead, passes)
                elif left == 2:
                    _tile(2, x, weight, out, m, n, stride, ahead, passes)
                elif left == 3:
                    _tile(3, x, weight, out, m, n, stride, ahead, passes)
                else:
                    _tile(TILE_ROWS, x, weight, out, m, n, stride, ahead, passes)


@_jit(parallel=True)
def _transposed_product(x: Any, weight: Any, out: Any, threads: int) -> None:
    """Gives each thread its own strips of columns, and takes the weights a band of rows at a time."""
    strips = weight.shape[1] // _STRIP
    for thread in numba.prange(threads):
        first, stop = strips * np.int64(thread) // threads, strips * (np.int64(thread) + 1) // threads
        for n in range(0, len(weight), _BAND):
            for m in range(0, len(x), TILE_ROWS):
                for strip in range(first, stop):
                    _transposed_tile(x, weight, out, m, n, min(n + _BAND, len(weight)), strip * _STRIP)


@_jit(parallel=True)
def _paired_products(x: Any, weight: Any, rows: Any, ids: Any, out: Any) -> None:
    for i in numba.prange(len(out)):
        ahead = (ids[min(np.int64(i) + 2, len(out) - 1)] - ids[i]) * x.shape[1]
        _tile(1, x[rows[i] : rows[i] + 1], weight[ids[i] : ids[i] + 1], out[i : i + 1].reshape(1, 1), 0, 0, 0, ahead, 1)


@intrinsic(prefer_literal=True)
def _tile(
    typing: Any, height: Any, x: Any, weight: Any, out: Any, m: Any, n: Any, stride: Any, ahead: Any, passes: Any
) -> Any:
    """Multiplies `height` inputs from row m by the weight rows n, n + stride and so on.

    It also fetches one part in `passes` of the weights that lie `ahead` of its own. An index past the end becomes the
    last one again, which spares a ragged case. The vectors are written out, since the compiler's own are slower.
    """
    if not isinstance(height, numba.types.IntegerLiteral):
        return None
    word, index, vector = ir.IntType(32), ir.IntType(64), ir.VectorType(ir.FloatType(), _LANES)

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        inputs, weights, outputs = (
            context.make_array(signature.args[i])(context, build, arguments[i]) for i in (1, 2, 3)
        )
        m, n, stride, ahead, passes = arguments[4:]
        (rows, columns), (_, depth) = (cgutils.unpack_tuple(build, array.shape) for array in (outputs, inputs))

        def load(array: Any, row: Any, k: Any, whole: bool) -> Any:
            return _load_floats(build, array, weight.dtype if array is weights else x.dtype, row, k, whole)

        def accumulate(k: Any, whole: bool) -> None:
            widened = [load(weights, column, k, whole) for column in tile_columns]
            for row, row_sums in zip(tile_rows, sums, strict=True):
                values = load(inputs, row, k, whole)
                for factors, total in zip(widened, row_sums, strict=True):
                    build.store(
                        _call(build, f"fmuladd.v{_LANES}f32", vector, factors, values, build.load(total)), total
                    )

        def add_neighbours(first: Any, second: Any) -> Any:
            """Gives the sums of each two neighbouring lanes, of the first vector and then of the second."""
            picks = (ir.VectorType(word, _LANES)(list(range(odd, 2 * _LANES, 2))) for odd in (0, 1))
            return build.fadd(*(build.shuffle_vector(first, second, pick) for pick in picks))

        tile_rows = _series(build, m, index(1), height.literal_value, rows)
        tile_columns = _series(build, n, stride, _TILE_WEIGHTS, columns)
        sums = [[cgutils.alloca_once_value(build, vector(None)) for _ in tile_columns] for _ in tile_rows]
        vectorised, pace = build.and_(depth, index(-2 * _LANES)), build.udiv(index(256), passes)
        with cgutils.for_range_slice(build, index(0), vectorised, index(2 * _LANES)) as (k, _):
            offset = build.add(ahead, build.lshr(build.mul(k, pace), index(8)))
            for column in tile_columns:
                coming = build.gep(weights.data, [build.add(build.mul(column, depth), offset)])
                _prefetch(build, coming)
            accumulate(k, True)
            accumulate(build.add(k, index(_LANES)), True)
        with cgutils.for_range_slice(build, vectorised, depth, index(1)) as (k, _):
            accumulate(k, False)
        for row, row_sums in zip(tile_rows, sums, strict=True):
            totals = [build.load(total) for total in row_sums]
            for _ in range(_LANES.bit_length() - 1):
                totals = [add_neighbours(*(totals * 2)[i : i + 2]) for i in range(0, len(totals), 2)]
            for lane, column in enumerate(tile_columns):
                place = build.gep(outputs.data, [build.add(build.mul(row, columns), column)])
                build.store(build.extract_element(totals[0], word(lane)), place)

    return numba.void(height, x, weight, out, *[numba.int64] * 5), generate


@intrinsic
def _transposed_tile(typing: Any, x: Any, weight: Any, out: Any, m: Any, first: Any, stop: Any, k: Any) -> Any:
    """Adds `x[m:, first:stop] @ weight[first:stop, k:]` to `out[m:, k:]`, for one tile of rows and one strip.

    A row past the end becomes the last one again, which is then written twice with the same sums.
    """
    word, index, vector = ir.IntType(32), ir.IntType(64), ir.VectorType(ir.FloatType(), _LANES)

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        inputs, weights, outputs = (
            context.make_array(signature.args[i])(context, build, arguments[i]) for i in range(3)
        )
        m, first, stop, k = arguments[3:]
        rows = _series(build, m, index(1), TILE_ROWS, build.extract_value(inputs.shape, 0))
        columns = [build.add(k, index(offset)) for offset in range(0, _STRIP, _LANES)]
        sums = [
            [cgutils.alloca_once_value(build, _load_floats(build, outputs, out.dtype, row, at)) for at in columns]
            for row in rows
        ]
        with cgutils.for_range_slice(build, first, stop, index(1)) as (n, _):
            widened = [_load_floats(build, weights, weight.dtype, n, column) for column in columns]
            for column in columns[::2]:
                _prefetch(build, _address(build, weights, n, build.add(column, index(2 * _STRIP))))
            for row, row_sums in zip(rows, sums, strict=True):
                one = build.insert_element(vector(None), build.load(_address(build, inputs, row, n)), word(0))
                value = build.shuffle_vector(one, one, ir.VectorType(word, _LANES)([0] * _LANES))
                for factors, total in zip(widened, row_sums, strict=True):
                    build.store(_call(build, f"fmuladd.v{_LANES}f32", vector, factors, value, build.load(total)), total)
        for row, row_sums in zip(rows, sums, strict=True):
            for column, total in zip(columns, row_sums, strict=True):
                place = build.bitcast(_address(build, outputs, row, column), vector.as_pointer())
                build.store(build.load(total), place, align=4)

    return numba.void(x, weight, out, *[numba.int64] * 4), generate


def _call(build: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return build.call(cgutils.get_or_insert_function(build.module, kind, f"llvm.{name}"), operands)


def _prefetch(build: Any, address: Any) -> None:
    hints = map(ir.IntType(32), (0, 3, 1))  # It is for reading, into the nearest cache, and is data.
    _call(build, "prefetch.p0", ir.VoidType(), build.bitcast(address, cgutils.voidptr_t), *hints)


def _series(build: Any, start: Any, step: Any, count: int, stop: Any) -> list[Any]:
    """Gives `count` indices from `start`. Those that would reach `stop` are the last one before it."""
    index = start.type
    places = (build.add(start, build.mul(step, index(i))) for i in range(count))
    return [_call(build, "smin.i64", index, place, build.sub(stop, index(1))) for place in places]


def _address(build: Any, array: Any, row: Any, column: Any) -> Any:
    return build.gep(array.data, [build.add(build.mul(row, build.extract_value(array.shape, 1)), column)])


def _load_floats(build: Any, array: Any, dtype: Any, row: Any, column: Any, whole: bool = True) -> Any:
    """Gives a vector of floats from an array of any carrier type. Unless `whole`, it holds one value and then zeros."""
    address, word, vector = _address(build, array, row, column), ir.IntType(32), ir.VectorType(ir.FloatType(), _LANES)
    stored = vector if dtype == numba.float32 else ir.VectorType(ir.IntType(16), _LANES)
    if whole:
        bits = build.load(build.bitcast(address, stored.as_pointer()), align=2)
    else:
        bits = build.insert_element(stored(None), build.load(address), word(0))
    if dtype == numba.float32:
        return bits
    if dtype == numba.int16:
        return build.fpext(build.bitcast(bits, ir.VectorType(ir.HalfType(), _LANES)), vector)
    words = ir.VectorType(word, _LANES)
    return build.bitcast(build.shl(build.zext(bits, words), words([16] * _LANES)), vector)


@_jit(parallel=True)
def _count_at_least(rows: Any, bounds: Any, counts: Any) -> None:
    """Reads each row from memory once, however many bounds it has. torch would write out every comparison."""
    for row in numba.prange(len(rows)):
        values = rows[row]
        for k in range(bounds.shape[1]):
            bound, count = bounds[row, k], np.int32(0)
            for i in range(len(values)):
                count = np.int32(count + (values[i] >= bound))
            counts[row, k] = count


@_jit(parallel=True)
def _columns_equal(rows: Any, targets: Any, ends: Any, columns: Any) -> None:
    for row in numba.prange(len(rows)):
        values = rows[row]
        for k in range(targets.shape[1]):
            target, end = targets[row, k], ends[row, k]
            for start in range(0, len(values), 256):
                block, hits = values[start : start + 256], False
                for i in range(len(block)):  # Few blocks hold any, and this test is vectorised.
                    hits |= block[i] == target
                for i in range(len(block) * hits):
                    if block[i] == target:
                        end -= 1
                        columns[end] = start + i


@_jit(parallel=True)
def _attend(query: Any, keys: Any, values: Any, options: Any, table: Any, out: Any) -> None:
    """Appends each row's key and value to its own cache, and attends over that.

    Query and out are [rows, heads, size], and keys and values [rows, shared heads, size]. A row of `table` holds the
    addresses of the cache's keys and values, their capacity, and the token's position. A row of `options` holds the
    first position that is attended to, the scale, the cap on scores or 0, and each head's sink.
    """
    rows, shared, size = keys.shape
    group = query.shape[1] // shared
    for job in numba.prange(rows * shared):
        row, head = np.int64(job) // shared, np.int64(job) % shared
        first, scale, cap, position = np.int64(options[row, 0]), options[row, 1], options[row, 2], table[row, 3]
        held_keys = numba.carray(_pointer(table[row, 0]), (shared, table[row, 2], size), np.float32)[head]
        held_values = numba.carray(_pointer(table[row, 1]), (shared, table[row, 2], size), np.float32)[head]
        for i in range(size):
            held_keys[position, i], held_values[position, i] = keys[row, head, i], values[row, head, i]
        queries, mixed = query[row, head * group : (head + 1) * group], out[row, head * group : (head + 1) * group]
        scores = np.empty((group, position + 1 - first), np.float32)
        _scores(queries, held_keys[first : position + 1], scores)
        for member in range(group):
            _softmax(scores[member], scale, cap, options[row, 3 + head * group + member])
        _mix(scores, held_values[first : position + 1], mixed)


@_jit
def _scores(queries: Any, keys: Any, scores: Any) -> None:
    for n in range(0, len(keys), _TILE_WEIGHTS):
        for m in range(0, len(queries), 3):
            _tile(3, queries, keys, scores, m, n, 1, _AHEAD, 1)


@_jit
def _softmax(scores: Any, scale: Any, cap: Any, sink: Any) -> None:
    highest = sink
    for i in range(len(scores)):
        scores[i] = cap * np.tanh(scores[i] * scale / cap) if cap else scores[i] * scale
        highest = max(highest, scores[i])
    total = np.exp(sink - highest)
    for i in range(len(scores)):
        scores[i] = np.exp(scores[i] - highest)
        total += scores[i]
    for i in range(len(scores)):
        scores[i] /= total


@_jit
def _mix(weights: Any, values: Any, out: Any) -> None:
    out[:] = 0
    for n in range(len(values)):
        for member in range(len(out)):
            weight = weights[member, n]
            for i in range(values.shape[1]):
                out[member, i] += weight * values[n, i]


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    return numba.types.voidptr(address), lambda context, build, _, values: build.inttoptr(values[0], cgutils.voidptr_t)


# The compiled step calls these as C functions of (addresses, shapes), with its output as the last tensor.
_ENTRY = numba.void(numba.types.CPointer(numba.types.voidptr), numba.types.CPointer(numba.types.CPointer(numba.int64)))


@functools.cache
def entry_points() -> tuple[Any, Any]:
    """Returns the product and the attention as C functions, each with an `.address`."""
    return numba.cfunc(_ENTRY, cache=True)(_product_entry), numba.cfunc(_ENTRY, cache=True)(_attention_entry)


def _product_entry(data: Any, shapes: Any) -> None:
    """Takes the inputs, the weight, and the index of its type in `STORED_DTYPES` as the length of a third tensor."""
    rows, depth, columns = shapes[0][0], shapes[0][1], shapes[1][0]
    x, out = numba.carray(data[0], (rows, depth), np.float32), numba.carray(data[3], (rows, columns), np.float32)
    if shapes[2][0] == 0:
        _product(x, numba.carray(data[1], (columns, depth), np.uint16), out)
    elif shapes[2][0] == 1:
        _product(x, numba.carray(data[1], (columns, depth), np.int16), out)
    else:
        _product(x, numba.carray(data[1], (columns, depth), np.float32), out)


def _attention_entry(data: Any, shapes: Any) -> None:
    rows, heads, size, shared = shapes[0][0], shapes[0][1], shapes[0][2], shapes[1][1]
    _attend(
        numba.carray(data[0], (rows, heads, size), np.float32),
        numba.carray(data[1], (rows, shared, size), np.float32),
        numba.carray(data[2], (rows, shared, size), np.float32),
        numba.carray(data[3], (rows, 3 + heads), np.float32),
        numba.carray(data[4], (rows, 4), np.int64),
        numba.carray(data[5], (rows, heads, size), np.float32),
    )
