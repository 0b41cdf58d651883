"""Values to bytes and back, in a form that stock LangGraph also reads."""
