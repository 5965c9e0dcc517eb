"""The page that shows a run: the shortcut, the rows that defy it, and the scores."""

from pairmine.report.page import PAGE_FILE, Page

__all__ = ["PAGE_FILE", "Page"]
