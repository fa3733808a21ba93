"""One phase of one run, an update at a time. It yields rows and bytes, and knows no files."""
