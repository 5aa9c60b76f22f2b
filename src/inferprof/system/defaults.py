"""What the engine shares with other layers. Help texts import it, so it imports nothing."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""For commands that name none."""
BLOCK_TOKENS = 16
"""In a block of the engine's KV cache."""
