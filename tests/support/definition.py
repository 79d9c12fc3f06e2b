"""Readouts and edits as they are defined: stock transformers, no cache, and none of the product's code."""

import torch
import transformers

from sublens.lens.passages import read_passages


class Definition:
    def __init__(self, options):
        self.network = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
        self.network.requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        self.matrices = {layer: J.float() for layer, J in torch.load(options.lens, weights_only=True)["J"].items()}
        decoder = self.network.get_decoder()
        self.blocks = getattr(decoder, "layers", None) or decoder.h
        self.norm = next(getattr(decoder, name) for name in ("norm", "ln_f") if hasattr(decoder, name))
        self._passage, _ = self.run(read_passages(None, self.tokenizer, 1).ids[0][:48])

    def token(self, word):
        (id_,) = self.tokenizer.encode(f" {word}", add_special_tokens=False)
        return id_

    def run(self, ids, change=lambda layer, h: h):
        """Each block's output [tokens, d_model], and the next-token probabilities."""
        outputs = []

        def hook(block, inputs, output):
            outputs.append(change(len(outputs), output[0].clone()))
            return outputs[-1][None]

        hooks = [block.register_forward_hook(hook) for block in self.blocks]
        logits = self.network(torch.tensor([ids]), use_cache=False).logits[0]
        for handle in hooks:
            handle.remove()
        return outputs, logits.softmax(-1)

    def edited(self, ids, interventions):
        clean, _ = self.run(ids)

        def change(layer, h):
            for edit in interventions:
                if layer in edit["layers"]:
                    span = slice(edit.get("from_pos", 1), edit.get("to_pos", len(ids)) + 1)
                    h[span] += self._addition(edit, layer, h[span], clean[layer][span])
            return h

        return self.run(ids, change)

    def probabilities(self, outputs, layer, lens="main"):
        matrix = self.matrices.get(layer) if lens == "main" else None
        h = outputs[layer] if matrix is None else outputs[layer] @ matrix.T
        return self.network.get_output_embeddings()(self.norm(h)).softmax(-1)

    def _direction(self, word, layer):
        row = self.network.get_output_embeddings().weight[self.token(word)]
        row = row * (self.norm.weight + ("Qwen3_5" in type(self.norm).__name__))
        if isinstance(self.norm, torch.nn.LayerNorm):
            row = row - row.mean()
        return row @ self.matrices[layer]

    def _addition(self, edit, layer, h, clean):
        direction, strength = self._direction(edit["word"], layer), edit.get("strength", 1)
        unit = direction / direction.norm()
        if edit["op"] == "ablate":
            return -strength * (h @ unit)[:, None] * unit
        if edit["op"] == "steer":
            return strength * self._passage[layer][1:].norm(dim=-1).mean() * unit
        basis = torch.stack([direction, self._direction(edit["to"], layer)], dim=1)
        inverse = torch.linalg.pinv(basis).T
        target = (1 - strength) * clean @ inverse + strength * (clean @ inverse).flip(-1)
        return (target - h @ inverse) @ basis.T
