"""What notebooks show. Users' text is escaped wherever it enters HTML or LaTeX."""
