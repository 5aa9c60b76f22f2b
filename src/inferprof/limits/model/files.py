"""The JSON files of a model: its configuration, and those beside it on its quantisation."""

import json
import re
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.system.paths import protect
from inferprof.text.bounded import read_at_most

MAX_FILE_BYTES = 2**24
MAX_DESCRIPTION_BYTES = 2**26
"""ModelSlim's file names every tensor of every expert."""
LATER_EXPERT = re.compile(r"\.experts\.[1-9]")


def read_json(path: Path, most_bytes: int = MAX_FILE_BYTES) -> dict[str, Any]:
    protect([path])
    try:
        return json_object(read_at_most(path, most_bytes), str(path))
    except OSError as error:
        raise InputError(f"Cannot read the model's {path}: {error.strerror}.") from None


def json_object(text: str | bytes, origin: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{origin} holds no JSON object. Give the file as the model has it.")
    return fields


def quantisation_beside(config: Path) -> dict[str, Any]:
    """As the fields of a `quantization_config`. `x_config.json` goes with `x_hf_quant_...`."""
    prefix = config.name.removesuffix("config.json")
    if (path := config.with_name(f"{prefix}hf_quant_config.json")).exists():
        fields = read_json(path)
        scheme = fields.get("quantization", fields)
        if not isinstance(scheme, dict):
            raise InputError(f"{path}: quantization must be an object.")
        return {"quant_method": "modelopt"} | scheme
    if (path := config.with_name(f"{prefix}quant_model_description.json")).exists():
        return _modelslim(read_json(path, MAX_DESCRIPTION_BYTES))
    return {}


def _modelslim(description: dict[str, Any]) -> dict[str, Any]:
    """It gives each tensor's scheme. The first expert stands for those of its layer."""
    modules = {
        name.removesuffix(".weight"): {"quant_algo": scheme}
        for name, scheme in description.items()
        if name.endswith(".weight") and not LATER_EXPERT.search(name)
    }
    kv_keys = ("kv_cache_type", "kv_quant_type", "fa_quant_type")
    return {
        "quant_method": "modelslim",
        "quant_algo": description.get("model_quant_type"),
        "quantized_layers": modules,
        "kv_cache_quant_algo": "int8" if any(map(description.get, kv_keys)) else None,
    }
