"""Operators by how they round. The names are those that `fx.family` gives."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These pick, move or compare values, and so round nothing.
UNROUNDED = _names("""
    placeholder get_attr output getitem alias as_strided cat chunk clone concat concatenate
    constant_pad_nd contiguous copy detach diagonal dropout embedding expand expand_as flatten flip
    gather index index_select lift_fresh masked_fill masked_select moveaxis movedim narrow pad
    permute pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat
    repeat_interleave replication_pad1d replication_pad2d replication_pad3d reshape roll select
    select_scatter slice slice_scatter split split_with_sizes squeeze stack t tile transpose tril
    triu unbind unflatten unfold unsqueeze upsample_nearest1d upsample_nearest2d view where
    _unsafe_view _assert_tensor_metadata _assert_scalar sym_size access_subclass_inner_tensor
    abs amax amin ceil floor max max_pool1d max_pool2d max_pool2d_with_indices maximum min minimum
    neg relu round sign sort topk trunc
""")

# Each element of the result is an element of the first operand, unchanged.
MOVES = _names("""
    alias clone embedding expand index_select permute select slice squeeze unsqueeze view
""")

# Quantized, these keep every value on the grid unless a bound or a fill value lies off it.
CLAMPS = _names("clamp clamp_max clamp_min clip hardtanh relu6")

# Sums of products: for each, the positions of its two factors and of the term added to them.
CONTRACTIONS = {
    "convolution": (0, 1, 2),
    "addmm": (1, 2, 0),
    "mm": (0, 1, None),
    "bmm": (0, 1, None),
}

# Approximated by polynomials. The number is a constant that the formula adds or subtracts, which
# is among the values summed even where the result is far smaller.
APPROXIMATED = {
    **dict.fromkeys(
        """
        acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 log log10 log1p log2 pow
        rsqrt sigmoid sin sinh sqrt tan tanh
        """.split(),  # noqa: SIM905
        0.0,
    ),
    "elu": 1.0,
    "gelu": 1.0,
    "logit": 1.0,
}

# Every output of these depends on a sum over many inputs, whatever its own size.
NORMALIZATIONS = _names("""
    _log_softmax _native_batch_norm_legit native_group_norm native_layer_norm
    _fft_c2c _fft_c2r _fft_r2c
""")

# Their weights come from rounded coordinates, as those of `upsample_bilinear2d` do.
RESAMPLINGS = _names("grid_sampler_2d _upsample_bicubic2d_aa _upsample_bilinear2d_aa")

# These look up rows of integers and dequantize them. They refuse scales of float64.
QUANTIZED_EMBEDDINGS = _names("embedding_2bit embedding_4bit embedding_byte")

# Their quantized results are small fractions of whole steps, so they often land on a tie.
TIE_PRONE = _names("""
    adaptive_avg_pool2d add avg_pool1d avg_pool2d leaky_relu mean rsub sub sum upsample_bilinear2d
""")

# One call of these stands for a long chain of operators.
RECURRENT = _names("gru lstm rnn_relu rnn_tanh")
