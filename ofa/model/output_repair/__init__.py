"""Recovering tool calls and thinking that a server left in a reply's text. Runs in the agent's container."""
