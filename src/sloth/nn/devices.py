"""What a device can compute quickly."""

import torch


def has_fast_bf16(device_type: str) -> bool:
    """Without the instructions, torch emulates bf16 at a sixth of fp32's speed or less."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return (
        device_type == "cpu"
        and torch.backends.mkldnn.is_available()
        and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    )
