"""Trains a small model on CPU tensors, with PyTorch's own NVTX ranges and forked loader workers."""

import torch
from torch.utils.data import DataLoader, Dataset

# emit_nvtx waits for the GPU as it starts and stops, and there is none.
torch.cuda.synchronize = lambda *_: None
BATCH, STEPS = 4, 12


class Samples(Dataset):
    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        with torch.cuda.nvtx.range("load"):
            return torch.full((16,), float(index)), index % 2


model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
optimiser = torch.optim.SGD(model.parameters(), lr=0.001)
torch.cuda.nvtx.mark("start")
with torch.autograd.profiler.emit_nvtx():
    for inputs, labels in DataLoader(Samples(), batch_size=BATCH, num_workers=2):
        with torch.cuda.nvtx.range("step"):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimiser.step()
print("trained")
