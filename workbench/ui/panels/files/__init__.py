"""The pages of the side bar."""
