package where

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

const (
	findFunction, findAllFunction = "find", "findAll"

	// The prices of compiling: a byte of the pattern, an instruction, a Unicode class such as \pL,
	// and a range that may cover all of Unicode while case is ignored.
	patternByteCost, instructionCost, classCost, foldedRangeCost = 4, 10, 1000, 30000
	// A program of up to this many instructions has few of them active at once, so it searches cheaply.
	shortProgram = 32
)

// pattern is a regular expression with the size of its program, which a{1000} makes far larger than its text.
type pattern struct {
	*regexp.Regexp
	instructions uint64
}

var errCostlyPattern = errors.New("its regular expressions cost more than --max-expression-cost to compile; shorten them, or repeat less in them")

// compilePattern compiles a regular expression. It calls pay with the cost of each stage first, and stops if that fails.
func compilePattern(text string, pay func(cost uint64) error) (*pattern, error) {
	cost := patternByteCost*len(text) + classCost*(strings.Count(text, `\p`)+strings.Count(text, `\P`))
	if strings.Contains(text, "(?") && (strings.Contains(text, `\x{`) || utf8.RuneCountInString(text) < len(text)) {
		cost += foldedRangeCost * wideRanges(text)
	}
	if err := pay(uint64(cost)); err != nil {
		return nil, err
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, err
	}
	p := &pattern{instructions: instructions(parsed)}
	if err := pay(instructionCost * p.instructions); err != nil {
		return nil, err
	}
	p.Regexp, err = regexp.Compile(text)
	return p, err
}

// wideRanges counts the ranges that may end beyond the first 2,048 characters.
func wideRanges(text string) (count int) {
	for _, after := range strings.Split(text, "-")[1:] {
		if end, _ := utf8.DecodeRuneInString(after); after != "" && end >= 0x800 || strings.HasPrefix(after, `\x{`) {
			count++
		}
	}
	return count
}

// instructions estimates the size of an expression's program. It cannot overflow, because the parser bounds
// the product of nested repetitions.
func instructions(re *syntax.Regexp) uint64 {
	count := uint64(1 + len(re.Rune))
	if re.Op == syntax.OpCharClass {
		count = uint64(1 + len(re.Rune)/64)
	}
	for _, sub := range re.Sub {
		count += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		count *= uint64(max(re.Min, re.Max, 1))
	}
	return count
}

// searchCost is CEL's price for a short program, and the worst case for the rest of a longer one.
func (p *pattern) searchCost(text string) uint64 {
	short := min(p.instructions, shortProgram)
	return uint64(1+len(text)) * (short + 8*(p.instructions-short)) / (4 * bytesPerUnit)
}

// matching returns the action of matches, find or findAll.
func (p *plan) matching(function string, argument interpreter.InterpretableV2) (_ action, err error) {
	var constant *pattern
	if c, ok := argument.(interpreter.InterpretableConst); ok && c.Value().Type() == types.StringType {
		constant, err = compilePattern(stringOf(c.Value()), func(cost uint64) error {
			if cost > p.patternCost {
				return errCostlyPattern
			}
			p.patternCost -= cost
			return nil
		})
	}
	return func(m *meter, args []ref.Val) ref.Val {
		if args[0].Type() != types.StringType || args[1].Type() != types.StringType {
			return types.NewErr("no such overload: %s takes strings", function)
		}
		re, text := constant, stringOf(args[0])
		if re == nil {
			var err error
			if re, err = compilePattern(stringOf(args[1]), func(cost uint64) error { m.pay(cost); return nil }); err != nil {
				return types.WrapErr(err)
			}
		}
		m.pay(re.searchCost(text))
		switch function {
		case overloads.Matches:
			return types.Bool(re.MatchString(text))
		case findFunction:
			return types.String(re.FindString(text))
		}
		return re.findAll(m, text, args[2:])
	}, err
}

// findAll returns the matches of a pattern. Finding one match can read the whole text, so it pays for a number of
// matches in advance, and doubles that number until it has found them all.
func (p *pattern) findAll(m *meter, text string, limit []ref.Val) ref.Val {
	most := len(text) + 1
	if len(limit) > 0 {
		n, ok := limit[0].(types.Int)
		if !ok {
			return types.NewErr("no such overload: the limit of findAll is an integer")
		} else if n >= 0 {
			most = int(min(int64(n), int64(most)))
		}
	}
	for n := min(2, most); ; n = min(2*n, most) {
		m.pay(uint64(n) * (1 + p.searchCost(text)))
		if found := p.FindAllString(text, n); len(found) < n || n == most {
			return types.NewStringList(types.DefaultTypeAdapter, found)
		}
	}
}
