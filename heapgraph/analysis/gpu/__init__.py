"""The ledger of each GPU: what the driver says is used, by part."""
