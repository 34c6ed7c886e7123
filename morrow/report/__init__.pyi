from .page import render_report
from .summary import print_summary, render_summary_html, render_summary_text
from .terminal_text import sanitize_text

__all__ = ["print_summary", "render_report", "render_summary_html", "render_summary_text", "sanitize_text"]
