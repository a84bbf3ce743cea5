"""What the emitters of both back ends share: a line writer, names and scalar printing."""
