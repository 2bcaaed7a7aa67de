"""The plugin that vLLM loads through its entry point."""
