"""The results of a run as text, JSON, a Markdown table or an HTML page."""
