"""Plans [request.chat], and reads its dataset."""
