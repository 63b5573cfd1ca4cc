"""One call on several processes, through `torch.distributed`."""
