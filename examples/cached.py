import torch


class Samples(torch.utils.data.Dataset):
    cache: list[torch.Tensor] = []

    def __len__(self) -> int:
        return 1600

    def __getitem__(self, index: int) -> torch.Tensor:
        self.cache.append(torch.randn(4096))
        return self.cache[-1]


if __name__ == "__main__":
    model = torch.nn.Linear(4096, 1)
    for x in torch.utils.data.DataLoader(Samples(), 16, num_workers=2):
        model(x).mean().backward()
