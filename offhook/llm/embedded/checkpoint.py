"""An instruction model as it is published: a folder of settings and safetensors."""

from offhook.engines.hub import fetch, fetch_json, weight_files

CONTEXT = 2048
"""The most tokens that a prompt and its reply may hold."""


class Checkpoint:
    def __init__(self, model: str) -> None:
        """Downloads it."""
        self.name = model
        config = fetch_json(model, "config.json")
        self.context: int = min(CONTEXT, config.get("max_position_embeddings", CONTEXT))
        self.files = weight_files(model)
        self.tokenizer = fetch(model, "tokenizer.json")
        self.folder = self.tokenizer.parent
