"""One phase of one learner, an update at a time. It yields rows and bytes, and knows no files."""
