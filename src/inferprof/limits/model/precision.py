"""The types in which a model's weights and KV cache are stored and multiplied."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from inferprof.errors import InputError
from inferprof.limits.chips import Chip
from inferprof.limits.dtypes import BITS, find_dtype, parse_dtype
from inferprof.limits.model.config import Config
from inferprof.limits.model.files import LATER_EXPERT

_EXEMPTIONS = (
    *("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "exclude"),
    "llm_int8_skip_modules",
)
_STORED_DTYPES = ("fp32", "fp16", "bf16", "fp8", "fp4", "int8", "int4")
_BITS_SCHEME = re.compile(r"w([48])a(4|8|16)(s|sc|_\w+)?")
_FIRST_EXPERT = re.compile(r"(?<=\.experts)\.0\..*")
# Multimodal and hybrid checkpoints put their layers under other roots than `model`.
_ROOT = re.compile(r"^(language_model\.model|model\.language_model|backbone)\.")


class Dtypes(NamedTuple):
    """What a deployment chose that the configuration does not say. Any spelling will do."""

    weights: str | None = None
    kv: str | None = None
    activations: str | None = None
    head: str | None = None
    experts: str | None = None
    """Of the routed experts, if not as the other weights."""
    widens: bool = False
    """Narrow weights are multiplied in the activations' type."""
    products: str | None = None
    """To which the activations are rounded for the matmuls, if to another type."""


class Precision(NamedTuple):
    stored: str
    multiplied: str
    """Where the chip can; else as `activations`."""
    activations: str
    scale_bits: float = 0
    """Per element."""
    block_scaled: bool = False
    """Whether fp8 has a scale for each block, which takes other kernels."""

    @property
    def element_bytes(self) -> float:
        return (BITS[self.stored] + self.scale_bits) / 8

    @lru_cache(maxsize=256)  # noqa: B019
    def arithmetic(self, chip: Chip) -> str:
        # Chips without bf16 run such models in fp16.
        choices = (self.multiplied, self.activations, "fp16")
        return next((dtype for dtype in choices if dtype in chip.dtypes), self.activations)


class Precisions:
    """Of each part of one model."""

    def __init__(self, config: Config, chosen: Dtypes) -> None:
        self._config, self._widens = config, chosen.widens
        self._products = find_dtype(chosen.products or "")
        self._scheme = scheme = config.section("quantization_config")
        dtype = _activations_dtype(config, chosen)
        self.plain = Precision(dtype, dtype, dtype)
        self.head = self._chosen(chosen.head, "head dtype") or self.plain
        self._exceptions: list[tuple[re.Pattern[str], Precision]] = []
        self._listed: dict[str, Precision] = {}
        self._weights = self._chosen(chosen.weights, "--weight-dtype") or self._quantised()
        if chosen.weights and BITS[self._weights.stored] >= 16:
            self.plain = self.head = self._weights
        self.kv = self.of(_stored_dtype(chosen.kv, "--kv-dtype") if chosen.kv else self._usual_kv())
        exempt = [str(entry) for key in _EXEMPTIONS for entry in scheme.items(key)]
        dynamic = scheme.section("dynamic").written
        exempt += [f"re:{entry[2:]}" for entry in dynamic if entry.startswith("-:")]
        if exempt:
            self._exceptions.insert(0, (_modules(scheme, exempt), self.plain))
        if experts := self._chosen(chosen.experts, "--precision"):
            self._exceptions.insert(0, (re.compile(r"\.experts\."), experts))

    def of_layer(self, index: int, modules: Sequence[str]) -> Precision:
        """For a module of a layer that checkpoints give one of these names, as `mlp.up_proj`."""
        names = [f"model.layers.{index}.{module}" for module in modules]
        for pattern, precision in self._exceptions:
            if any(map(pattern.search, names)):
                return precision
        if not self._listed:
            return self._weights
        # Experts may be listed as one module.
        spelt = (*names, *(_FIRST_EXPERT.sub("", name) for name in names))
        return next((self._listed[name] for name in spelt if name in self._listed), self._weights)

    def of(self, stored: str, multiplied: str | None = None, scale_bits: float = 0) -> Precision:
        return Precision(stored, multiplied or stored, self.plain.activations, scale_bits)

    def _usual_kv(self) -> str:
        if named := self._scheme.text("kv_cache_quant_algo"):
            return find_dtype(named) or "fp8"
        return "fp8" if "kv_cache_scheme" in self._scheme else self.plain.activations

    def _chosen(self, spelling: str | None, option: str) -> Precision | None:
        if spelling is None:
            return None
        dtype = _stored_dtype(spelling, option)
        widened = self._widens or dtype == "int4"
        widened |= 16 <= BITS[dtype] <= BITS[self.plain.activations]
        chosen = self.of(dtype, (self._products or self.plain.activations) if widened else dtype)
        return chosen._replace(block_scaled=dtype == "fp8" and "weight_block_size" in self._scheme)

    def _quantised(self) -> Precision:
        """That of most modules. The exceptions are noted."""
        scheme = self._scheme
        listed = scheme.section("quantized_layers")
        for name in listed.written:
            algorithm = listed.section(name).text("quant_algo")
            self._listed[_ROOT.sub("model.", name)] = self._method(algorithm)
        if self._config.text("expert_dtype") == "fp4":
            self._exceptions.append((re.compile(r"\.experts\."), self._method("mxfp4")))
        method = scheme.text("quant_algo", "quant_method") or self._config.text("quantize")
        if not method and "quantization_config" not in self._config:
            return self.plain
        if self._listed and method in ("mixed_precision", "modelslim"):
            return self.plain
        return self._method(method)

    def _method(self, method: str) -> Precision:
        scheme, wide = self._scheme, self.plain.activations
        if bits := _BITS_SCHEME.fullmatch(method):
            return self._by_bits(bits[1], bits[2], bits[3] or "")
        match method:
            case "float" | "modelopt":
                return self.plain
            case "fp8" | "fbgemm_fp8" | "fp8_per_channel_per_token" | "fp8_pb_wo":
                blocks = "weight_block_size" in scheme or method == "fp8_pb_wo"
                return self.of("fp8")._replace(block_scaled=blocks)
            case "mxfp8":
                return self.of("fp8", scale_bits=8 / 32)._replace(block_scaled=True)
            case "mxfp4":
                return self.of("fp4", scale_bits=8 / 32)
            case "nvfp4" | "nvfp4_awq":
                return self.of("fp4", scale_bits=8 / 16)
            case "awq" | "gptq" | "auto-round" if dtype := find_dtype(
                f"int{scheme.size('bits', 'w_bit')}"
            ):
                return self.of(dtype, wide)
            case "bitsandbytes":
                return self.of("int4", wide) if scheme.flag("load_in_4bit") else self.of("int8")
            case "compressed-tensors" if found := self._compressed():
                return found
            case "quark" if found := self._quark():
                return found
        raise InputError(
            f"{self._config.origin}: this '{method[:40]}' quantisation is not modelled. "
            "Name the weights' type with --weight-dtype."
        )

    def _by_bits(self, weights: str, activations: str, variant: str) -> Precision:
        """Of a name such as `w4a8_dynamic`. Numbers are integers unless it says otherwise."""
        kind = "fp" if "fp" in variant else "int"
        # ModelOpt's W4A8 multiplies in fp8.
        product = "fp" if variant == "_awq" else kind
        multiplied = self.plain.activations if activations == "16" else product + activations
        scale_bits = 8 / 16 if "nvfp" in variant else 8 / 32 if "mxfp" in variant else 0
        return self.of(kind + weights, multiplied, scale_bits)

    def _compressed(self) -> Precision | None:
        """A group is for the modules that it names, or for all of the class `Linear`."""
        groups = self._scheme.section("config_groups").sections()
        usual = self.plain if groups else None
        for group in groups:
            if not (stored := _compressed_dtype(group, "weights")):
                return None
            multiplied = _compressed_dtype(group, "input_activations") or self.plain.activations
            weights = group.section("weights")
            per_scale = weights.size("group_size", default=-1, least=-1)
            scale_bits = (8 if stored.startswith("fp") else 16) / per_scale if per_scale > 0 else 0
            precision = self.of(stored, multiplied, scale_bits)._replace(
                block_scaled=weights.text("strategy") == "block"
            )
            targets = [str(each) for each in group.items("targets")]
            if not targets or "Linear" in targets:
                usual = precision
            else:
                self._exceptions.append((_modules(self._scheme, targets), precision))
        return usual

    def _quark(self) -> Precision | None:
        general = self._scheme.section("global_quant_config")
        stored, multiplied = (
            find_dtype(general.section(key).text("dtype")) for key in ("weight", "input_tensors")
        )
        if stored is None:
            return None
        scale_bits = 8 / 32 if stored == "fp4" else 0
        return self.of(stored, multiplied or self.plain.activations, scale_bits)


def _stored_dtype(spelling: str, option: str) -> str:
    dtype = find_dtype(spelling)
    if dtype is None or dtype not in _STORED_DTYPES:
        raise InputError(f"{option} '{spelling}' is none of {', '.join(_STORED_DTYPES)}.")
    return dtype


def _activations_dtype(config: Config, chosen: Dtypes) -> str:
    """A server that loads the weights as 16-bit floats also computes in those."""
    weights = find_dtype(chosen.weights or "")
    named = weights if weights in ("bf16", "fp16") else config.text("dtype", "torch_dtype")
    return parse_dtype(chosen.activations or named or "bf16", f"{config.origin}: dtype")


def _compressed_dtype(group: Config, key: str) -> str | None:
    if key not in group:
        return None
    numbers = group.section(key)
    return find_dtype(f"{numbers.text('type') or 'int'}{numbers.size('num_bits')}")


def _modules(scheme: Config, entries: list[str]) -> re.Pattern[str]:
    """Entries are regular expressions after `re:`, else whole parts of a name, with `*` for any."""
    patterns = [
        f"^(?:{entry[3:]})"
        if entry.startswith("re:")
        else rf"\b{'.*'.join(map(re.escape, _ROOT.sub('model.', entry).split('*')))}\b"
        for entry in entries
        if not LATER_EXPERT.search(entry)
    ]
    try:
        return re.compile("|".join(patterns) or "^$")
    except (re.error, RecursionError, OverflowError) as error:
        scheme.refuse(f"a pattern for modules in its quantisation is invalid: {error}.")
