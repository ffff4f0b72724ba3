// The yardstick: gk-match --best as a plain loop over HTCondor's libclassad.
// usage: match_peer RESOURCES < JOBS. Prints each job's best rank, or null.
//
// It applies the same automatic requirements, as far as the workload uses them: access rules have
// no wildcards or roles, and no Rank reads a policy limit.
#include <classad/classad_distribution.h>

#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <vector>

using namespace classad;

struct Element {
    ClassAd *ad;
    bool placeholder;
};

template <typename Visit> static void read_ads(std::istream &stream, Visit visit) {
    std::ostringstream buffer;
    buffer << stream.rdbuf();
    const std::string text = buffer.str();
    StringLexerSource source(&text);
    ClassAdParser parser;
    for (size_t start; (start = text.find('[', source.GetCurrentLocation())) != text.npos;) {
        source.SetNewSource(&text, start);
        ClassAd *ad = parser.ParseClassAd(&source);
        if (!ad) exit(2);
        visit(ad);
    }
}

// The job's own clauses go first: they turn most CEs away soonest.
static void add_automatic_requirements(ClassAd &job) {
    std::string vo;
    job.EvaluateAttrString("VirtualOrganisation", vo);
    const std::string rules = "\", other.GlueCEAccessControlBaseRule)";
    ClassAdParser parser;
    ExprTree *automatic = parser.ParseExpression(
        "(member(\"VO:" + vo + rules + " || member(\"VOMS:/" + vo + rules + ")"
        " && other.GlueCEStateStatus == \"Production\" && !member(\"DENY:/" + vo + rules +
        " && (other.GlueCEPolicyMaxTotalJobs > 0"
        "     && other.GlueCEStateTotalJobs >= other.GlueCEPolicyMaxTotalJobs) isnt true");
    job.Insert("Requirements", Operation::MakeOperation(Operation::LOGICAL_AND_OP,
                                                        job.Remove("Requirements"), automatic));
    if (!job.Lookup("Rank"))
        job.Insert("Rank", parser.ParseExpression("-other.GlueCEStateEstimatedResponseTime"));
}

int main(int, char **argv) {
    std::ifstream resources(argv[1]);
    std::vector<Element> elements;
    read_ads(resources, [&](ClassAd *ad) {
        long long waiting = 0;
        ad->EvaluateAttrInt("GlueCEStateWaitingJobs", waiting);
        elements.push_back({ad, waiting == 444444});
    });
    std::mt19937 random;
    MatchClassAd match;
    read_ads(std::cin, [&](ClassAd *job) {
        add_automatic_requirements(*job);
        MatchClassAd::OptimizeLeftAdForMatchmaking(job, nullptr);
        match.ReplaceLeftAd(job);
        const ExprTree *requirements = job->Lookup("Requirements"), *rank = job->Lookup("Rank");
        const Element *chosen = nullptr;
        std::pair<bool, double> best;
        unsigned ties = 0;
        for (const Element &element : elements) {
            match.ReplaceRightAd(element.ad);
            Value value;
            bool passes;
            double number;
            if (job->EvaluateExpr(requirements, value) && value.IsBooleanValueEquiv(passes) &&
                passes && job->EvaluateExpr(rank, value) && value.IsNumber(number)) {
                const std::pair<bool, double> score(!element.placeholder, number);
                if (!chosen || score > best) best = score, ties = 0;
                if (score == best && random() % ++ties == 0) chosen = &element;
            }
            match.RemoveRightAd();
        }
        match.RemoveLeftAd();
        chosen ? printf("%.17g\n", best.second) : puts("null");
        delete job;
    });
}
