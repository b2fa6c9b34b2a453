"""Generated Keras programs, which check the four guarantees in docs/development.md.

They use only public names, so they also run against an earlier release.
"""
