"""Three well-known networks, with random weights: their speed does not depend on training."""

import torch

TOKENS = 128
Inputs = dict[str, torch.Tensor]


class MiniLm(torch.nn.Module):
    """all-MiniLM-L6-v2, from padded tokens to hidden states."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
        self.net = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    def example(self, batch: int) -> Inputs:
        lengths = torch.randint(TOKENS // 2, TOKENS, (batch, 1))
        return {"input_ids": torch.randint(30522, (batch, TOKENS)), "attention_mask": (torch.arange(TOKENS) < lengths).long()}


class ResNet18(torch.nn.Module):
    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        self.net = resnet18()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.net(image)

    def example(self, batch: int) -> Inputs:
        return {"image": torch.randn(batch, 3, 224, 224)}


class DistilGpt2(torch.nn.Module):
    """DistilGPT-2, from a prompt to the logits of the next token."""

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.net = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=input_ids, logits_to_keep=1).logits

    def example(self, batch: int) -> Inputs:
        return {"input_ids": torch.randint(50257, (batch, TOKENS))}


def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    net: torch.nn.Module = {"minilm": MiniLm, "resnet18": ResNet18, "distilgpt2": DistilGpt2}[name]()
    net.eval().requires_grad_(False)
    for vector in (p for p in net.parameters() if p.dim() == 1):
        vector += 0.05 * torch.randn_like(vector)  # the exporter would drop biases of zero, and share equal ones
    return net
