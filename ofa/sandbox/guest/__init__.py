"""All of ofa that runs inside a workbench. The host trusts nothing that comes from these processes."""
