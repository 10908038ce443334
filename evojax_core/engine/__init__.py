"""Problems, their evaluation, the pure `init` and `step`, and all the bookkeeping."""
