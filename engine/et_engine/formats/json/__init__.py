"""Stream, cut and repair the one long array of a JSON trace."""
