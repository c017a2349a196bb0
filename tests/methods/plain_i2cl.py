"""I2CL for GPT-2 from the paper's description. It starts from text and shares no code with icl_lab."""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class PlainI2CL:
    def __init__(self, name, modules="both", layers="all", positions="all", formula="mix"):
        self.model = AutoModelForCausalLM.from_pretrained(name).eval().requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.positions, self.formula = positions, formula
        blocks = list(self.model.transformer.h)
        third = len(blocks) // 3
        kept = {
            "all": blocks,
            "early": blocks[:third],
            "middle": blocks[third:-third],
            "late": blocks[-third:],
        }
        self.sites = []
        for block in kept[layers]:
            parts = {"attention": [block.attn], "mlp": [block.mlp], "block": [block]}
            self.sites += parts.get(modules, [block.attn, block.mlp])

    def last_logits(self, text, change):
        def hook(module, _, output):
            changed = change(self.sites.index(module), output[0] if isinstance(output, tuple) else output)
            return (changed, *output[1:]) if isinstance(output, tuple) else changed

        handles = [site.register_forward_hook(hook) for site in self.sites]
        logits = self.model(**self.tokenizer(text, return_tensors="pt"), logits_to_keep=1).logits[0, -1]
        for handle in handles:
            handle.remove()
        return logits

    def read(self, texts):
        self.vector = torch.zeros(len(self.sites), self.model.config.n_embd)

        def keep(site, output):
            self.vector[site] += output[0, -1] / len(texts)
            return output

        for text in texts:
            self.last_logits(text, keep)

    def logprobs(self, query, labels):
        def inject(site, output):
            strength, beta = self.coefficients[site]
            at = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}[self.positions]
            changed = output.clone()
            changed[:, at] = (
                strength * self.vector[site] + (beta if self.formula == "mix" else 1) * output[:, at]
            )
            return changed

        firsts = [self.tokenizer.encode(f" {label}")[0] for label in labels]
        return self.last_logits(query, inject).log_softmax(0)[firsts]

    def calibrate(self, batches, warmup):
        """One step for each batch of (query, label) pairs, without noise."""
        self.coefficients = torch.tensor([[0.1, 1.0]] * len(self.sites), requires_grad=True)
        optimizer = torch.optim.AdamW([self.coefficients], 0.01, weight_decay=0.001)
        rising = int(warmup * len(batches))
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: (
                step / rising if step <= rising else (1 + math.cos(math.pi * step / len(batches))) / 2
            ),
        )
        for batch in batches:
            optimizer.zero_grad()
            (-torch.cat([self.logprobs(query, [label]) for query, label in batch]).mean()).backward()
            optimizer.step()
            schedule.step()
        self.coefficients = self.coefficients.detach()
