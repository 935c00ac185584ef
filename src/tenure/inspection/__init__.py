"""Who leads, what happened and what is wrong: sources fill one `Evidence`, and views read it."""
