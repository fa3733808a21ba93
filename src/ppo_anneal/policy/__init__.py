"""A trained policy outside the pipeline: acting, playing episodes, and export."""
