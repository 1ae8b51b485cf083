"""The few nouns that every layer shares."""
