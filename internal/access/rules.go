package access

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
)

// sharedRuleSets is how many of the latest distinct replies and rule sets are kept for sharing.
const sharedRuleSets = 1024

type digest [sha256.Size]byte

// rule is a resource rule that allows some kind of read.
type rule struct {
	authorizationv1.ResourceRule
	digest digest
}

// ruleSet holds the rules of a review or a role that allow reads, each once and sorted by digest. It is immutable.
type ruleSet struct {
	rules  []rule
	digest digest
}

// ruleAllows judges a request without a subresource as RBAC does. A name is never a wildcard.
func ruleAllows(r *authorizationv1.ResourceRule, verb string, resource schema.GroupResource, name string) bool {
	return covers(r.Verbs, verb) && covers(r.APIGroups, resource.Group) && covers(r.Resources, resource.Resource) &&
		(len(r.ResourceNames) == 0 || slices.Contains(r.ResourceNames, name))
}

func covers(values []string, value string) bool {
	return slices.Contains(values, value) || slices.Contains(values, rbacv1.ResourceAll)
}

func (s *ruleSet) allows(verb Verb, resource schema.GroupResource, name string) bool {
	for i := range s.rules {
		if ruleAllows(&s.rules[i].ResourceRule, string(verb), resource, name) {
			return true
		}
	}
	return false
}

// allowsAllReads reports whether the rules allow every read of every type.
func (s *ruleSet) allowsAllReads() bool {
	every := schema.GroupResource{Group: rbacv1.APIGroupAll, Resource: rbacv1.ResourceAll}
	return slices.ContainsFunc(s.rules, func(r rule) bool {
		return len(r.ResourceNames) == 0 && ruleAllows(&r.ResourceRule, rbacv1.VerbAll, every, "")
	})
}

// equal reports whether two sets, of which either may be nil, have the same rules.
func (s *ruleSet) equal(other *ruleSet) bool {
	return s == other || s != nil && other != nil && s.digest == other.digest
}

// isUnionOf reports whether the set has all the rules of the parts, and no other.
func (s *ruleSet) isUnionOf(parts []*ruleSet) bool {
	found := make([]bool, len(s.rules))
	for _, part := range parts {
		for _, r := range part.rules {
			i, has := slices.BinarySearchFunc(s.rules, r, compareRules)
			if !has {
				return false
			}
			found[i] = true
		}
	}
	return !slices.Contains(found, false)
}

func compareRules(a, b rule) int { return bytes.Compare(a.digest[:], b.digest[:]) }

// ruleSets lets equal rules share their memory, and equal replies the work of decoding. Its methods are safe for concurrent use.
type ruleSets struct {
	// Both are keyed by a digest, which is that of the reply's text for byReply.
	byRules, byReply *lru.Cache
}

func newRuleSets() ruleSets {
	return ruleSets{byRules: lru.New(sharedRuleSets), byReply: lru.New(sharedRuleSets)}
}

func (c ruleSets) of(all []authorizationv1.ResourceRule) *ruleSet {
	set := &ruleSet{}
	var text []byte
	for _, r := range all {
		if len(r.Resources) > 0 && slices.ContainsFunc([]Verb{Get, List, Watch}, func(verb Verb) bool { return covers(r.Verbs, string(verb)) }) {
			text = text[:0]
			for _, list := range [][]string{r.Verbs, r.APIGroups, r.Resources, r.ResourceNames} {
				text = appendStrings(text, list...)
			}
			set.rules = append(set.rules, rule{r, sha256.Sum256(text)})
		}
	}
	slices.SortFunc(set.rules, compareRules)
	set.rules, text = slices.CompactFunc(set.rules, func(a, b rule) bool { return a.digest == b.digest }), text[:0]
	for _, r := range set.rules {
		text = append(text, r.digest[:]...)
	}
	set.digest = sha256.Sum256(text)
	if shared, found := c.byRules.Get(set.digest); found {
		return shared.(*ruleSet)
	}
	c.byRules.Add(set.digest, set)
	return set
}

// ofReview returns the rules in the status of a SelfSubjectRulesReview, or nil if they are not all that decides.
//
// Complete rules allow the review that has listed them. If they do not, then an authorizer that lists
// nothing has allowed it, or a proxy has made the reply up.
func (c ruleSets) ofReview(text json.RawMessage) *ruleSet {
	key := digest(sha256.Sum256(text))
	if shared, found := c.byReply.Get(key); found {
		return shared.(*ruleSet)
	}
	var status authorizationv1.SubjectRulesReviewStatus
	if json.Unmarshal(text, &status) != nil || status.Incomplete || status.EvaluationError != "" && !missingRoles.MatchString(status.EvaluationError) ||
		!slices.ContainsFunc(status.ResourceRules, func(r authorizationv1.ResourceRule) bool {
			return ruleAllows(&r, "create", authorizationv1.Resource("selfsubjectrulesreviews"), "")
		}) {
		return nil
	}
	set := c.of(status.ResourceRules)
	c.byReply.Add(key, set)
	return set
}
