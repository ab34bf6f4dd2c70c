"""Put bounded spans into requests of a size that the backend takes, and note what each carried."""
