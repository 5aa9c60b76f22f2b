"""Roles that a kernel's name leaves open, and its neighbours settle. `roles` has the letters."""

import re

# Within each match, in this order, the first letters are replaced by the second.
_RULES = [
    (re.compile(pattern), str.maketrans(old, new))
    for pattern, old, new in (
        # Before the first layer, rope's angles are an outer product, with its cosine and sine,
        # or with the complex number of both.
        ("^[^MGAQLN]*(?:M(?:y?w{4}|wwwyw)[wyz]*+)+(?=[NM])", "M", "w"),
        # A gate and an up-projection that run apart count as one matmul, with their product after.
        ("b[yz]*M(?=[kz]*w[yz]*M)", "M", "k"),
        ("b", "b", "a"),
        # An activation that is spelled out around a sigmoid, as gpt-oss's is.
        ("[GM]ww+gww+[GM]", "g", "a"),
        # A plain sum ends a split K, or adds up each token's experts.
        ("Ms", "s", "k"),
        (r"G[qyzwo]*[s?](?![^MGNr]*G)", "s?", "ee"),
        ("s", "s", "w"),
        # Tokens go to their experts and back by a plain all-to-all.
        ("G[^GNAQL]*T", "T", "c"),
        ("T[^GNAQL]{0,50}G", "T", "d"),
        ("T", "T", "x"),
        # Any other matmul beside latent attention's prologue is the indexer's.
        ("(?<=[Nr])[^NrAQGB]*B[^AQG]*I[^AQG]*", "Mk", "II"),
        ("B", "B", "M"),
        # Mamba has small projections between its convolution and its scan.
        ("V[^AQLVG]*L", "Mk", "LL"),
        ("V", "V", "L"),
        # An operator that is named after attention also launches linear attention's helpers.
        ("(?<![^MG])[^MGL]*L[^MG]*", "A", "L"),
        # After sampling, a kernel that is named after attention only prepares the next batch.
        ("S[^MG]{0,100}[AQL](?=[^MG]{0,100}(?:N|$))", "AQL", "hhh"),
    )
]
# Each token's experts are gathered for a batched matmul, and their results summed.
_BATCHED_EXPERTS = re.compile("iMk?[wygb]{0,20}ii?Mk?w{0,3}s")
# Latent attention's `kv_b_proj` may be a grouped matmul, with a group for each head.
_GROUPED_AFTER_ATTENTION = re.compile("[AQ][qyw]*G")
_GROUPED_BY_HEADS = re.compile("G(?=[^MGNAQc]*[AQ])|[AQ][qyw]*G")
# Narrow experts' results may be summed over the ranks first, and then projected to full width. Only
# the last layer shows that this is not the next layer's first matmul: a norm and the head follow.
_WIDENED_AFTER_SUM = re.compile("G[^MGNr]*r[yz]*Mk*")
_WIDENED_BEFORE_HEAD = re.compile(f"{_WIDENED_AFTER_SUM.pattern}w*N[^MAQL]*M[^MAQLI]*S")


# Without their own kernels, Mamba and linear attention are plain operators: from a convolution,
# perhaps through matmuls and norms, to the gate's activation and then the output projection.
_GATED_NORM = "[^MGA]*(?:(?:M[^MNab]*)+(?:[ab][^MN]*N|N[^Mab]*[ab])[^M]*)?"
# An MLP's activation is no gate's. A projection with a sigmoid is none of the scan's own work.
_NO_SCAN = "N[wyz]*(?:M[kwyz]{0,3})+[ab]|M[kyz]*g"
_UP_TO_GATE = f"[^MGAab]*[ab](?:(?!{_NO_SCAN})[^abGAFSY])*+[ab][^MGA]*"
_SPELLED_OUT_SCAN = re.compile(f"(?<=[Mk])[wyz?]*Y(?:{_UP_TO_GATE}|{_GATED_NORM})(?=M)")
# An encoder of images or sound may convolve too, between attentions that write no KV cache.
_CONVOLVING_ENCODER = re.compile("[^AKJ]*A[^YKJ]*Y[^AKJ]*A[^KJ]*[KJ]")


def settled(roles: str) -> str:
    roles = _replaced(roles, _BATCHED_EXPERTS, str.maketrans("M", "G"))
    roles = roles.translate(str.maketrans("jpi", "yww"))
    if "Y" in roles and "A" in roles and "L" not in roles and not _CONVOLVING_ENCODER.match(roles):
        roles = _SPELLED_OUT_SCAN.sub(lambda found: "L" * len(found[0]), roles)
    roles = roles.replace("Y", "C")
    if _WIDENED_BEFORE_HEAD.search(roles):
        roles = _replaced(roles, _WIDENED_AFTER_SUM, str.maketrans("Mk", "ee"))
    if _GROUPED_AFTER_ATTENTION.search(roles):
        roles = _replaced(roles, _GROUPED_BY_HEADS, str.maketrans("G", "M"))
    for pattern, letters in _RULES:
        roles = _replaced(roles, pattern, letters)
    return roles


def _replaced(roles: str, pattern: re.Pattern[str], letters: dict[int, int]) -> str:
    return pattern.sub(lambda found: found[0].translate(letters), roles)
