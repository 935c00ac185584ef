"""Reading evidence from saved files, archives and pastes."""
