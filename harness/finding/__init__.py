"""`etconform check`, `explore` and `shrink`. All of it imports torch."""
