"""What all tasks with a torch module share: the [model] table, and any module as a function of one flat vector."""
