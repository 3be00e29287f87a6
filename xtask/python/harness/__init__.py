"""Runs the gateway, a backend and the SDKs for the tests."""
