"""The sections of the report. Each yields parts of the page."""
