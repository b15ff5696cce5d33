package safetext

import "testing"

func TestControlCharactersAreEscaped(t *testing.T) {
	if got, want := Line("é\x1b[2J\t\n\u009b\u202e\xff"), `é\x1b[2J\t\n\u009b\u202e`+"\ufffd"; got != want {
		t.Errorf("Line: got %q, want %q", got, want)
	}
	if got, want := string(JSON([]byte("[\n\"é\x7f\u009b\"]"))), "[\n"+`"é\u007f\u009b"]`; got != want {
		t.Errorf("JSON: got %q, want %q", got, want)
	}
}

func TestCellsStayText(t *testing.T) {
	cells := NewCells()
	for _, text := range []string{
		"=1+1", "+1", "-1", "@sum", " =1", "\uff1d1", "'a", "1/1", "007", "1e5", "1.10", "2026-01-02", "12:30", "50%", "$5", "(5)", ".5",
		"1234567890123456789", "mar-1", "SEPT2", "1.27.3", "10.0.0.1,=1", "1.jan",
	} {
		if got := cells.Text(text); got != "'"+text {
			t.Errorf("%q became %q, want it behind an apostrophe", text, got)
		}
	}
	for _, text := range []string{
		"", "0", "42", "3d", "5m10s", "web-0@east", "<none>", "marketing", "mar-1@east", "True", "false", "256Mi", "2027-01-02T03:04:05Z",
		"10.0.0.1", "10.0.0.1:443", "10.0.0.0/8", "10.0.0.1,2001:db8::1", "::1", "[::1]:443", "1234.dkr.example.com/web:1",
	} {
		if got := cells.Text(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := cells.Text("a;=1;b"); got != "a;'=1;b" {
		t.Errorf("a formula after a semicolon became %q", got)
	}
	if got := cells.Text("\t=1"); got != `'\t=1` {
		t.Errorf("a leading tab became %q", got)
	}
}
